"""A site as a Flower `ClientApp`."""

from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from common.flower.records import from_content, to_content
from common.protocol.messages import Packet


def site_app(handle: Callable[[Packet], Packet]) -> ClientApp:
    app = ClientApp()

    @app.query()
    def query(message: Message, context: Context) -> Message:
        return Message(to_content(handle(from_content(message.content))), reply_to=message)

    return app
