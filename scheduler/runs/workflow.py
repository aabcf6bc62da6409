"""The one workflow: offer a ticket until a worker has seen it through, or the store says that it is over."""

from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, TimeoutType
from temporalio.exceptions import TimeoutError as Timeout

from scheduler.runs.placement import Miss, Ticket

SILENCE = timedelta(seconds=4)
RUNTIME_ANSWERS = timedelta(seconds=10)
WORKER_ANSWERS = timedelta(seconds=4)
NO_LIMIT = timedelta(days=365)  # the run's own time budget is the limit
ONCE = RetryPolicy(maximum_attempts=1)
UNTIL_STORED = RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=3))


@dataclass(frozen=True)
class Missed:
    ticket: Ticket
    queue: str
    miss: Miss


@workflow.defn(name="run", sandboxed=False)
class Stretch:
    """A run, from its admission until it ends or must wait."""

    @workflow.run
    async def run(self, ticket: Ticket, runtime: str) -> None:
        queue: str | None = runtime
        while queue:
            try:
                await workflow.execute_activity(
                    "execute",
                    ticket,
                    task_queue=queue,
                    schedule_to_start_timeout=RUNTIME_ANSWERS if queue == runtime else WORKER_ANSWERS,
                    start_to_close_timeout=NO_LIMIT,
                    heartbeat_timeout=SILENCE,
                    retry_policy=ONCE,
                )
                return
            except ActivityError as error:
                queue = await workflow.execute_activity(
                    "settle",
                    Missed(ticket, queue, _miss(error.cause)),
                    start_to_close_timeout=SILENCE,
                    retry_policy=UNTIL_STORED,
                )


def _miss(cause: BaseException | None) -> Miss:
    if isinstance(cause, Timeout) and cause.type == TimeoutType.SCHEDULE_TO_START:
        return Miss.UNTAKEN
    return Miss.SILENCE if isinstance(cause, Timeout) and cause.last_heartbeat_details else Miss.DROPPED
