"""The pipeline's mail tool. It sends nothing, so the example is safe to run."""

from hermes_actors import HermesTool, ToolContext


@HermesTool
def send_mail(ctx: ToolContext, to: str, text: str) -> str:
    """Pretend to send a mail."""
    return f"would mail {to} for {ctx.agent}: {text}"
