"""Distributed agreement on the iteration at which to checkpoint or stop, without collectives.

Ranks are at different iterations, and any of them may propose. Each rank that the proposal reaches
commits not to pass the end of its current chunk of iterations. Neighbours then exchange maxima for
`rank_diameter` rounds, so all reach the same result. Without a proposal nothing is sent.
"""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from qnet.comm.transport import Transport

_PROPOSAL_TAG = 0


class Proposal(NamedTuple):
    """Merged by taking the maximum of each field."""

    iteration: int  # that no rank has passed
    checkpoint: int  # whether any rank requests a checkpoint there
    stop: int  # whether any rank requests a stop there
    minus_saved: int  # minus the iteration of the latest checkpoint that a rank has written


class Agreement:
    def __init__(self, transport: Transport | None, peers: list[int], rank_diameter: int) -> None:
        self._transport, self._peers, self._rank_diameter = transport, peers, rank_diameter
        self.limit = 0  # this rank completes any pending agreement before it passes this iteration
        self.saved = 0
        self.checkpoints_due: set[int] = set()
        self.stop_at: int | None = None
        self.saved_by_all = 0
        self._proposal: Proposal | None = None
        self._rounds_left = 0
        self._awaited_peers: list[int] = []

    @property
    def is_pending(self) -> bool:
        return self._proposal is not None

    def send_proposal(self, checkpoint: bool = False, stop: bool = False) -> None:
        """Start an agreement, or join one. Even an empty proposal updates `saved_by_all`."""
        self._proposal = Proposal(self.limit, int(checkpoint or stop), int(stop), -self.saved)
        self._rounds_left = self._rank_diameter
        self._start_next_round()

    def poll_peers(self) -> None:
        """Merge the neighbours' proposals, and advance the agreement as far as they allow."""
        if self._transport is None:
            return
        if self._transport.failed_ranks:
            self._proposal = None  # no complete checkpoint can follow
            return
        for peer in list(self._awaited_peers if self.is_pending else self._peers):
            received = self._transport.receive_signal(peer, _PROPOSAL_TAG, len(Proposal._fields))
            if received is None:
                continue
            if self._proposal is None:
                self.send_proposal()
            assert self._proposal is not None
            self._proposal = Proposal(*map(max, self._proposal, received, strict=True))
            self._awaited_peers.remove(peer)
            if not self._awaited_peers:
                self._start_next_round()
                return

    @property
    def awaited_peer(self) -> int:
        """A rank whose proposal has not arrived."""
        return self._awaited_peers[0]

    def _start_next_round(self) -> None:
        assert self._proposal is not None
        if self._rounds_left and self._transport is not None:
            self._rounds_left -= 1
            self._awaited_peers = list(self._peers)
            for peer in self._peers:
                self._transport.send_signal(peer, _PROPOSAL_TAG, self._proposal)
            return
        outcome, self._proposal = self._proposal, None
        self.saved_by_all = -outcome.minus_saved
        if outcome.checkpoint:
            self.checkpoints_due.add(outcome.iteration)
        if outcome.stop and self.stop_at is None:
            self.stop_at = outcome.iteration
