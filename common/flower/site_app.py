"""A site as a Flower `ClientApp`. It is built from installed code; nothing here can load a bundle."""

from collections.abc import Callable

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from common.flower.records import from_content, to_content
from common.keys import SiteKeys
from common.protocol.messages import Packet

SiteApp = Callable[[Message], Message]


def site_app(name: str, keys: SiteKeys, handle: Callable[[Packet], Packet]) -> SiteApp:
    app = ClientApp()

    @app.query()
    def query(message: Message, context: Context) -> Message:
        reply = handle(from_content(message.content)[0])
        signature = keys.sign(reply.statement(name, message.metadata.message_id))
        return Message(to_content(reply, signature), reply_to=message)

    return lambda message: app(message, Context(1, message.metadata.dst_node_id, {}, RecordDict(), {}))
