"""Masks a site's terms for one run, and holds the coordinator to the rules that keep masks safe."""

import os
from collections.abc import Mapping
from pathlib import Path

from common.keys import PublicKeys, SiteKeys, is_signed
from common.protocol.encoding import Encoded
from common.protocol.masking import MIN_ROSTER, apply_masks, pair_masks, self_mask_seed
from common.protocol.messages import Item, Refused, Request, Summed, Unmasked
from common.protocol.questions import Question, SumQuestion, TrainQuestion
from common.storage import digest

PROMISE_BYTES = 64


class Masker:
    def __init__(self, site: str, keys: SiteKeys, folder: Path) -> None:
        self._site = site
        self._keys = keys
        self._path = folder / "promises-v1.bin"
        stored = self._path.read_bytes() if self._path.exists() else b""
        starts = range(0, len(stored) - PROMISE_BYTES + 1, PROMISE_BYTES)
        self._promises = {stored[i : i + 32]: stored[i + 32 : i + PROMISE_BYTES] for i in starts}
        self._unsaved: list[bytes] = []

    def mask(self, request: Request, item: Item, question: Question, term: Encoded) -> Summed:
        """Mask `term` in place."""
        roster, context = self._roster(request, item), item.context(request.run)
        masks = pair_masks(self._site, self._keys, roster, context)
        scope = digest("roster", item.plugin, *question.scope)
        receipt = None
        if request.study.self_masks(item.plugin, question):
            masks.append((self_mask_seed(self._keys, context), 1))
            receipt = self._keys.sign(f"receipt {context}")
        # Two totals of one quantity over different rosters would differ by some site's own term.
        elif question.splits and not self._promise(scope, digest(sorted(roster))):
            raise Refused("unsafe_sum", "this sum was asked before of other sites")
        apply_masks(term, masks)
        return Summed(receipt=receipt)

    def require_first_use(self, request: Request, item: Item, sent: str) -> None:
        """`sent` is a digest of the masked term. Two terms under one mask would show their difference."""
        if not self._promise(item.context(request.run), sent):
            raise Refused("unsafe_sum", "its masks had been used for other numbers")

    def unmask(self, request: Request, item: Item, question: SumQuestion) -> Unmasked:
        """The self-mask's seed: only if the whole roster has replied, and to one roster a round."""
        roster, context = self._roster(request, item), item.context(request.run)
        replied = all(is_signed(f"receipt {context}", item.receipts.get(s, ""), k.signing) for s, k in roster.items())
        if not (replied and isinstance(question, TrainQuestion)):
            raise Refused("unsafe_sum", "it asked to unmask a round that not every site had answered")
        subject = digest("unmask", item.plugin, item.question, question.network, question.round)
        first = self._promise(subject, digest(sorted(roster)))
        return Unmasked(seed=self_mask_seed(self._keys, context).hex() if first else None)

    def save(self) -> None:
        """Put the promises on disk, before the reply that rests on them leaves."""
        if self._unsaved:
            with self._path.open("ab") as file:
                file.truncate((len(self._promises) - len(self._unsaved)) * PROMISE_BYTES)  # A crash may have left half.
                file.writelines(self._unsaved)
                file.flush()
                os.fsync(file.fileno())
            self._unsaved.clear()

    def _roster(self, request: Request, item: Item) -> Mapping[str, PublicKeys]:
        sites = item.roster.sites if item.roster else ()
        roster = {site: request.keys[site] for site in sites if site in request.keys and site in request.study.sites}
        distinct = len({keys.masking for keys in roster.values()})
        if distinct != len(sites) or distinct < MIN_ROSTER or roster.get(self._site) != self._keys.public:
            raise Refused("unsafe_sum", f"its roster is not {MIN_ROSTER} or more of the study's sites with this one")
        return roster

    def _promise(self, subject: str, choice: str) -> bool:
        """Whether this is the first choice made for `subject`, which is then kept to through any restart."""
        key, value = bytes.fromhex(subject), bytes.fromhex(choice)
        if key not in self._promises:
            self._promises[key] = value
            self._unsaved.append(key + value)
        return self._promises[key] == value
