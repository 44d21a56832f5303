"""Stock Flower's side of the round benchmark: a ClientApp that echoes, and a ServerApp that adds and times."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client = ClientApp()
server = ServerApp()


@client.query()
def echo(message, context):
    return Message(message.content, reply_to=message)


@server.main()
def time_rounds(grid, context):
    result, *numbers = context.run_config["arguments"].split()
    sites, rounds, *sizes = map(int, numbers)

    def timed_round(size):
        weights = np.random.default_rng().random(size, np.float32)
        began = time.perf_counter()
        content = RecordDict({"model": ArrayRecord([weights])})
        replies = grid.send_and_receive([Message(content, node, "query") for node in grid.get_node_ids()])
        total = sum(reply.content["model"].to_numpy_ndarrays()[0] for reply in replies)
        seconds = time.perf_counter() - began
        np.testing.assert_allclose(total, weights * sites, rtol=1e-5)
        return seconds

    Path(result).write_text(json.dumps([[timed_round(size) for _ in range(rounds)] for size in sizes]))
