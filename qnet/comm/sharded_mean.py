"""Averages the agents' vectors through quantized messages along the shards' trees, with error feedback."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, product
from time import perf_counter

import numpy as np

from qnet.codes.base import PADDING_BYTES
from qnet.comm.context import ChannelContext
from qnet.comm.messages import MessageCodec
from qnet.comm.shard_trees import split_shards
from qnet.core.arrays import Array, Floats
from qnet.core.rows import Rows
from qnet.quantizers.base import Quantizer

# One end of a sequence of messages: a hosted agent, its repeat's index, a shard and the agent that encodes.
type Stream = tuple[int, int, int, int]


class ShardedMean:
    """`gather_sums` and then `broadcast_means` add the quantized mean of `source` to every agent's `target`.

    An agent adds its children's messages to its `source`, and subtracts its own. So `source` keeps what
    was not sent. Owners use `broadcast_quantizer`, and the other agents the context's quantizer.
    """

    def __init__(
        self, context: ChannelContext, source: Floats, target: Floats, broadcast_quantizer: Quantizer
    ) -> None:
        self._context, self._trees, rows = context, context.shard_trees, context.rows
        self.shards = split_shards(int(rows.dims[0]), self._trees.shard_count)
        self._codecs = self._create_codecs(broadcast_quantizer)
        self._share_memory()
        self._steps = {stream: self._bind_steps(stream, source, target) for stream in self._codecs}

    def gather_sums(self, round_index: int) -> None:
        """Leave the sum of each shard in its owner's `source`."""
        for repeat in range(len(self._context.rows.repeats)):
            encode = partial(self._encode_shard, round_index, repeat)
            for (shard, child, agent), message in self._trees.gather_messages(encode, len(self.shards)):
                self._run_codec((agent, repeat, shard, child), round_index, message)

    def broadcast_means(self, round_index: int) -> None:
        for repeat in range(len(self._context.rows.repeats)):
            encode = partial(self._encode_shard, round_index, repeat)
            for (shard, _, agent), message in self._trees.broadcast_messages(encode, len(self.shards)):
                self._run_codec((agent, repeat, shard, shard), round_index, message)

    def _list_streams(self) -> list[Stream]:
        """In the order of the hosted rows. An agent encodes each shard, and decodes owners and children."""
        rows = self._context.rows
        agents, pairs = set(rows.agents.tolist()), product(rows.agents.tolist(), range(len(self.shards)))
        ends = {(agent, shard, origin) for agent, shard in pairs for origin in (agent, shard)}
        ends |= {(to, shard, child) for shard, child, to in chain(*self._trees.inward_levels) if to in agents}
        return sorted((k, repeat, s, origin) for k, s, origin in ends for repeat in range(len(rows.repeats)))

    def _create_codecs(self, broadcast_quantizer: Quantizer) -> dict[Stream, MessageCodec]:
        context, rows, codecs = self._context, self._context.rows, {}
        sizes = np.array([[part.stop - part.start] for part in self.shards])
        quantizers = {
            (shard, is_owner): quantizer.select_components(part)
            for shard, part in enumerate(self.shards)
            for is_owner, quantizer in enumerate([context.quantizer, broadcast_quantizer])
        }
        integer_count = max(x.counts(sizes[shard])[0][0] for (shard, _), x in quantizers.items())
        scratch = np.empty(integer_count, rows.integer_dtype)
        for stream in self._list_streams():
            agent, repeat, shard, origin = stream
            row = Rows(np.array([origin]), rows.repeats[[repeat]], sizes[shard], rows.seed, rows.dtype, shard)
            quantizer = quantizers[shard, origin == shard]
            codecs[stream] = MessageCodec(quantizer, context.code, row, int(agent == origin), scratch)
        return codecs

    def _bind_steps(self, stream: Stream, source: Floats, target: Floats) -> list[Callable[[], None]]:
        (agent, repeat, shard, origin), codec, rows = stream, self._codecs[stream], self._context.rows
        index = rows.find_indices(np.array(agent)), repeat, self.shards[shard]
        x, mean = rows.view_3d(source)[index], rows.view_3d(target)[index]
        sinks = [(mean, 1 / len(self._context.routing.dims))] if origin == shard else []
        if agent == origin:
            return [codec.bind_encode(x), *codec.bind_decoders([*sinks, (x, -1.0)], decode_hosted=False)]
        return codec.bind_decoders(sinks or [(x, 1.0)], decode_hosted=False)[1:]

    def _encode_shard(self, round_index: int, repeat: int, shard: int, agent: int) -> bytes:
        codec = self._run_codec((agent, repeat, shard, agent), round_index)
        return codec.data[codec.begins[0] : codec.ends[0]].tobytes()

    def _run_codec(self, stream: Stream, round_index: int, message: bytes = b"") -> MessageCodec:
        """Encode a stream's next message, or decode `message`."""
        codec, start_time = self._codecs[stream], perf_counter()
        codec.data[: len(message)] = memoryview(message)
        codec.send_rounds[0], codec.begins[0], codec.ends[0] = round_index, 0, len(message)
        for step in self._steps[stream]:
            step()
        self._context.exchange_seconds += perf_counter() - start_time
        return codec

    def _share_memory(self) -> None:
        """Give all codecs one buffer for a message, and move their adaptive state to checkpointed arrays."""
        codecs = self._codecs.values()
        data = np.empty(2 * max(codec.capacities[0] for codec in codecs) + PADDING_BYTES, np.uint8)
        models = self._register_parts("shard models", [codec.decoder_models for codec in codecs])
        spacings = self._register_parts("shard spacings", [codec.expected_exponents for codec in codecs])
        for codec, model, exponents in zip(codecs, models, spacings, strict=True):
            codec.data, codec.expected_exponents = data, exponents
            codec.encoder_models = codec.decoder_models = model
            if len(codec.senders):
                codec.hosted_symbols = replace(codec.hosted_symbols, expected_exponents=exponents)

    def _register_parts(self, name: str, parts: list[Array]) -> list[Array]:
        """Register the concatenation of one array for each codec, and return its views."""
        rows, sizes = self._context.rows, [len(part) for part in parts]
        indices = rows.find_indices(np.array([agent for agent, *_ in self._codecs]))
        dims = np.bincount(indices, sizes).astype(np.int64) // len(rows.repeats)
        values = self._context.states.register_array(name, rows.with_dims(dims), np.concatenate(parts))
        return np.split(values, np.cumsum(sizes)[:-1])
