"""A site's own page on what an EPE or SVI model looks at. Only the p-value of its clusters against the label leaves."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from scipy.special import expit

from common.clinical.patient import Split
from common.disclosure.rounding import significant
from common.explain.examples import surest_calls, write_page
from common.explain.grad_cam import grad_cam
from common.imaging.separable import Floats
from common.protocol.plugin import Conversation, Run
from common.protocol.questions import Answer, CollectQuestion, Done, Keep, Question, RowQuestion, Visit
from common.protocol.rows import EVERYONE, UNSEEN, Factor
from common.stats.estimate import Test, Unavailable
from common.stats.group_tests import independence
from common.tasks.organ.model import OrganInfo, network_with
from common.tasks.organ.questions import organ_of
from common.tasks.step import score

SLICES, LEAST_CLUSTERED = 5, 3
LEAST_P = 0.0009  # It stands for any under 0.001, whose size would give the table away.


class WriteExplanation(Keep):
    sends = "Nothing: the site writes itself a page that shows what the model looks at in its patients"
    splits: tuple[Split, ...] = EVERYONE.splits

    info: OrganInfo

    def answer(self, visit: Visit) -> Done:
        from common.explain import features
        from common.explain.pictures import heat_strip

        if len(visit.cases) < LEAST_CLUSTERED:
            return Done()
        info, labels = self.info, visit.labels
        network, found = network_with(visit.attachment, info.grid, info.norm), list[torch.Tensor]()
        with network.head.register_forward_pre_hook(lambda _, inputs: found.append(inputs[0].flatten(1).cpu())):
            organs = ([organ_of(case, info.grid, info.landmarks)] for case in visit.each("features", visit.cases))
            chances = expit(score(network, organs, visit.hardware()).numpy())
        splits = np.array([case.split for case in visit.cases])
        seen, trained = ~np.isin(splits, UNSEEN.splits), splits == "train"
        on_training = trained.sum() >= LEAST_CLUSTERED
        clusters = features.cluster(torch.cat(found).numpy(), trained if on_training else np.ones_like(seen))
        visit.keep(f"{visit.plugin.key}.cluster", {"call": clusters.assigned})
        table = np.bincount(2 * clusters.assigned[~seen] + labels[~seen], minlength=4).reshape(2, 2)

        def picture(place: int) -> str:
            organ = organ_of(visit.cases[place], info.grid, info.landmarks)
            _, heat = grad_cam(network, organ.to(visit.hardware().device), info.explain_layer)
            voxels = organ.voxels.numpy()
            return heat_strip(voxels, info.grid.spacing_mm_zyx, heat, ndimage.binary_fill_holes(voxels != 0), SLICES)

        write_page(
            visit,
            "page.html.j2",
            info=info,
            examples=list(surest_calls(visit, chances, info.threshold, picture)),
            heat_map=features.heat_map(clusters, labels),
            on_training=on_training,
            table=table.tolist(),
            test=independence(table),
            embeddings=list(features.embeddings(clusters.scaled, labels, seen)),
        )
        return Done()


class ClusterP(Answer):
    p: float | None


class TestClusters(RowQuestion, CollectQuestion[ClusterP]):
    sends = "To one digit, the p-value of whether the two clusters of the model's features go with the label"
    answer_type = ClusterP

    label: str
    cluster: str

    def groups(self) -> Sequence[Sequence[Factor]]:
        return [(Factor.binary(self.label),), (Factor.binary(self.cluster),)]

    def answer(self, visit: Visit) -> ClusterP:
        test = independence(visit.rows.counts([Factor.binary(self.cluster), Factor.binary(self.label)]))
        return ClusterP(p=max(significant(test.p, 1), LEAST_P) if test else None)


EXPLAINING_QUESTIONS: Sequence[type[Question]] = (WriteExplanation, TestClusters)


def explain_at_sites(
    run: Run, info: OrganInfo, label: str, weights: Floats
) -> Conversation[dict[str, Test | Unavailable]]:
    written = yield from run.collect(WriteExplanation(info=info), run.sites, weights)
    cluster = f"{run.key}.cluster_call"
    answers = yield from run.collect(
        TestClusters(who=UNSEEN.knowing(label, cluster), label=label, cluster=cluster), list(written.released)
    )
    found: dict[str, Test | Unavailable] = {
        s: Unavailable(reason=why) for s, why in {**written.withheld, **answers.withheld}.items()
    }
    alike = Unavailable(reason="undefined: its patients are of one class, or in one cluster")
    found |= {
        site: alike if said.p is None else Test(name="clusters", p=said.p) for site, said in answers.released.items()
    }
    return {site: found[site] for site in run.sites}
