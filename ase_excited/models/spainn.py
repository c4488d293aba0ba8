"""A SPaiNN model with the inputs and outputs of our `Member`, in eV, Å and e·Å."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.states import States
from ase_excited.models.atomistic import MAX_NUMBER, representation_inputs
from ase_excited.models.stack import constant
from ase_excited.models.vector_heads import molecular_pairs, unpacking


class Units(NamedTuple):
    """Those of the data that the model was trained on, in Å, eV and e·Å."""

    length: float
    energy: float
    dipole: float | None


class SpainnMember(nn.Module):
    """`route` is as in `runtime.diagonal`; `left_out` names the outputs that have no place here."""

    levels: Tensor
    virtual: Tensor
    unpack: Tensor

    def __init__(self, model: Any, states: States | None, units: Units) -> None:
        super().__init__()
        self.representation, self.units = model.representation, units
        if type(self.representation).__name__ not in ("SchNet", "PaiNN"):
            raise InputError("its representation is neither SchNet nor PaiNN")
        if getattr(self.representation, "electronic_embeddings", None):
            raise InputError("it embeds charge or spin")
        self.representation.electronic_embeddings = nn.ModuleList()  # older files have none
        modules = {type(module).__name__: module for module in model.output_modules}
        if len(modules) < len(model.output_modules) or "Atomwise" not in modules:
            raise InputError("it needs exactly one Atomwise output, for the energies")
        self.energies, self.nacs = modules.pop("Atomwise"), modules.pop("Nacs", None)
        self.dipoles = modules.pop("Dipoles", None)
        self.left_out = sorted(modules.keys() - {"Forces"})
        if self.energies.aggregation_mode != "sum":
            raise InputError("its energies are no sum over the atoms")
        if self.dipoles is not None and units.dipole is None:
            raise InputError("it has dipoles, whose unit must be given with --dipole-unit")
        self.states = states or States([self.energies.n_out])
        size, pairs = len(self.states), molecular_pairs(self.states, False)
        for head, count in zip(
            (self.energies, self.nacs, self.dipoles),
            (size, len(self.states.pairs[0]), len(pairs[0])),
            strict=True,
        ):
            if head is not None and _n_outputs(head) != count:
                raise InputError(
                    f"its {type(head).__name__} has {_n_outputs(head)} outputs, but the states "
                    f"{self.states} need {count}; name them with --states"
                )
        constant(self, "levels", unpacking((np.arange(size),) * 2, size, 1) * units.energy)
        constant(self, "virtual", unpacking(self.states.pairs, size, 1))
        constant(self, "unpack", unpacking(pairs, size, 1).T * (units.dipole or 0))
        self.route, self.heads = "hessian", ("dipoles",) * (self.dipoles is not None)
        if self.nacs is not None:
            self.route = "direct" if self.nacs.use_vector_repr else "virtual"
            self.heads += ("residual",) * self.nacs.use_vector_repr
            # SPaiNN's smooth NACs are times E_i - E_j, the opposite of ours.
            self.nac_unit = -units.energy if self.nacs.nac_key == "smooth_nacs" else 1.0
            self.route += "/raw" * (self.nacs.nac_key != "smooth_nacs")

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        graph, length = representation_inputs(inputs), self.units.length
        seen = self.representation(graph | {"_Rij": graph["_Rij"] / length})
        positions = inputs["positions"].flatten(0, 1).float() / length

        def by_frame(values: Tensor) -> Tensor:
            return values.reshape(*inputs["numbers"].shape, *values.shape[1:])

        def vectors(head: Any) -> Tensor:
            """(F, N, 3, outputs): a scalar times the atom's position, plus the head's vector."""
            scalars = seen["scalar_representation"]
            if not head.use_vector_repr:
                return by_frame(positions[:, :, None] * head.outnet(scalars)[:, None])
            factors, own = head.outnet((scalars, seen["vector_representation"]))
            return by_frame(positions[:, :, None] * factors[:, None] + own)

        energies = by_frame(self.energies.outnet(seen["scalar_representation"])).sum(1)
        outputs = {"potential": energies @ self.levels}
        if self.route.startswith("virtual"):
            virtual = by_frame(self.nacs.outnet(seen["scalar_representation"])).sum(1)
            outputs["potential"] = outputs["potential"] + virtual @ self.virtual * self.nac_unit
        elif self.route.startswith("direct"):
            outputs["residual"] = vectors(self.nacs).permute(0, 3, 2, 1) * (self.nac_unit / length)
        if self.dipoles is not None:
            outputs["dipoles"] = self.unpack @ vectors(self.dipoles).sum(1).transpose(1, 2)
        return outputs


def _n_outputs(head: Any) -> int:
    last = head.outnet[-1]
    return last.n_sout if hasattr(last, "n_sout") else last.out_features


def energy_offsets(model: Any, n_states: int) -> tuple[Array, Array]:
    """What its post-processing adds, in its units: per system, (S,), and per element, (Z, S)."""
    levels, per_atom = np.zeros(n_states), np.zeros((MAX_NUMBER + 1, n_states))
    for step in model.postprocessors:
        name = type(step).__name__
        if name.startswith("Cast"):
            continue
        if name != "AddOffsets" or step._property != "energy":
            raise InputError(f"its post-processing step {name} is not one of energy offsets")
        if step.add_mean:
            (per_atom if step.is_extensive else levels)[...] += step.mean.double().numpy()
        if step.add_atomrefs and not step.is_extensive:
            raise InputError("its atomic reference energies are averaged, not summed")
        if step.add_atomrefs:
            references = step.atomref.double().numpy()[: MAX_NUMBER + 1]
            per_atom[: len(references)] += references.reshape(len(references), -1)
    return levels, per_atom
