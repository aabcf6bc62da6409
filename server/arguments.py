"""Telling a caller what is wrong with its arguments."""

from pydantic import BaseModel, ValidationError

from scheduler.config.values import nearest

MOST_MISTAKES = 10


def mistakes(error: ValidationError, called: str, model: type[BaseModel]) -> str:
    """Every mistake, with its cure. Values are not repeated: they may be long, or secret."""
    known = list(model.model_fields)
    sentences = []
    for mistake in error.errors(include_url=False)[:MOST_MISTAKES]:
        name = ".".join(map(str, mistake["loc"]))[:100]
        if mistake["type"] == "extra_forbidden":
            cure = nearest(name, known) or f" It takes {', '.join(known) or 'none'}."
            sentences.append(f"{called} has no argument '{name}'.{cure}")
        elif mistake["type"] == "missing":
            sentences.append(f"{called} needs the argument '{name}'.")
        else:
            sentences.append(f"The argument '{name}' is wrong: {mistake['msg'].removeprefix('Value error, ')}.")
    return " ".join(sentences)
