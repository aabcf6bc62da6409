"""Commands run inside the test's process, with an installation's environment: far quicker than a process for each."""

import json
import os

from typer.testing import CliRunner

from server.cli.app import app


class Terminal:
    def __init__(self, watchbill):
        self.watchbill = watchbill

    def __call__(self, *arguments, status=0, stdin=None, env=None):
        environment = dict.fromkeys(os.environ) | self.watchbill.environment | (env or {})
        result = CliRunner().invoke(
            app, list(map(str, arguments)), stdin, environment, catch_exceptions=False, prog_name="watchbill"
        )
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)
