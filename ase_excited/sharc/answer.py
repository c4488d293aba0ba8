"""One SHARC request, answered by a committee. All that outlives a call is kept on disk."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from ase_excited.core.arrays import Array
from ase_excited.core.errors import InputError
from ase_excited.core.prediction import Prediction
from ase_excited.core.provider import Batch, Memory, Provider, Request
from ase_excited.core.spin import norm_factors
from ase_excited.core.states import States
from ase_excited.io.qm_in import QMIn
from ase_excited.io.qm_out import to_block
from ase_excited.qm.providers import open_provider
from ase_excited.runtime.cache import current_model
from ase_excited.runtime.committee import Committee
from ase_excited.runtime.derivatives import coupling_slopes
from ase_excited.runtime.lvc import Vibronic
from ase_excited.runtime.members import require_molecule
from ase_excited.runtime.predict import require_answered
from ase_excited.sharc.folders import Folders
from ase_excited.sharc.history import Place, find_place
from ase_excited.sharc.settings import Settings
from ase_excited.sharc.steps import Step, Steps
from ase_excited.sharc.trust import report

# The quantity behind each of SHARC's tasks.
TASKS = {
    "h": "energies",
    "soc": "socs",
    "dm": "dipoles",
    "grad": "gradients",
    "nacdr": "nacs",
    "nacdt": "overlaps",
    "overlap": "overlaps",
    "phases": "energies",
    "dmdr": "dipoles",
}
_FLAGS = frozenset({"init", "newstep", "samestep", "restart", "retain", "cleanup"})


@dataclass(slots=True, eq=False)
class Answer:
    """blocks as in `io.qm_out`; spreads per requested state, by label; a warning, or ""."""

    blocks: dict[str, Array]
    spreads: dict[str, Array]
    warning: str


def answer(request: QMIn, settings: Settings, folders: Folders) -> Answer:
    """Compute the blocks, record the spread, and save the step for the next one."""
    model, digest = current_model(settings.models, folders.interface)
    wanted = provider_request(request, model)
    if request.charge is None:
        request.charge = model.charge
    steps = Steps(folders.interface / (request.savedir or "SAVE"))
    owner = f"{digest} {' '.join(map(str, request.numbers.tolist()))}"
    owner += " with a fallback" if settings.fallback else ""
    place = find_place(request, steps, owner)
    notice = ""
    if place.previous is None and "dm" in request.tasks and "dipoles" not in model.quantities:
        _refuse_laser(folders.input)
        notice = "The model has no dipoles, so DM is all zeros and so is every oscillator strength."
    batch = Batch(request.numbers, request.positions[None], request.charge)
    fixed = _in_fixed_frame(model, batch, place)
    provider: Provider = with_thresholds(fixed or model, settings.thresholds)
    if settings.fallback:
        provider = open_provider(provider, folders.interface / settings.fallback)
    previous = place.previous.memory if place.previous else None
    prediction, memory = provider.evaluate(batch, wanted, previous)
    require_answered(prediction)
    blocks = _blocks(request, provider, batch, prediction, memory)
    if not all(np.isfinite(block).all() for block in blocks.values()):
        cause = prediction.doubts.get(0, "the model gave numbers that are not finite")
        raise InputError(f"The geometry cannot be used: {cause}.")

    # The report comes first: if a kill falls in between, the repeated call loses nothing.
    warning = report(request, place, prediction, settings.untrusted, folders)
    untrusted = bool(prediction.doubts) or bool(place.answered and place.answered.untrusted)
    step = Step(place.number, request.positions, fixed is not None, untrusted, memory)
    if place.number == 0 or steps.owner != owner:
        steps.start(owner, step)
    steps.put(step)
    if "cleanup" in request.tasks:
        steps.path.unlink()
    return Answer(blocks, _spreads(prediction, request.states), f"{warning} {notice}".strip())


def provider_request(request: QMIn, model: Committee) -> Request:
    """What to ask the model. Whatever it cannot give is refused by name."""
    unknown = request.tasks - TASKS.keys() - _FLAGS
    if unknown:
        raise InputError(
            f"{', '.join(sorted(unknown)).upper()[:200]} cannot be answered: this interface serves "
            f"{', '.join(TASKS).upper()}, so remove the other requests from SHARC's input."
        )
    if not request.tasks - _FLAGS and "cleanup" not in request.tasks:
        raise InputError("The request asks for nothing: add a line such as H, DM or GRAD.")
    if "nacdt" in request.tasks and not request.dt:
        raise InputError("NACDT needs the time step: add a line 'dt' in atomic units.")
    require_molecule(model.parts[0], request.numbers, request.charge)
    states, _ = _selection(model.states, request.states)
    lacking = {task for task in request.tasks - _FLAGS if TASKS[task] not in model.quantities}
    if "soc" in lacking and norm_factors(request.states).any():
        raise InputError(
            f"SOC was requested for {request.states}, but the model has no spin-orbit couplings: "
            "use one that has, or add 'nospinorbit' to SHARC's input."
        )
    if "dmdr" in lacking:
        raise InputError("DMDR was requested, but the model has no dipoles: use one that has.")
    quantities = frozenset(TASKS[task] for task in request.tasks - _FLAGS - lacking)
    return Request(quantities, states if request.gradients is None else states[request.gradients])


def with_thresholds(model: Committee, thresholds: dict[str, float]) -> Committee:
    if not thresholds:
        return model
    if model.n_members == 1:
        raise InputError("Thresholds were set, but a model of one member has no spread to test.")
    return model.with_thresholds(thresholds)


def _refuse_laser(path: Path) -> None:
    """sharc.x asks for dipoles whether it needs them or not; zeros do unless there is a laser."""
    for line in path.read_bytes().lower().splitlines() if path.is_file() else ():
        if line.split()[:2] in ([b"laser", b"external"], [b"laser", b"internal"]):
            raise InputError(f"{path} has a laser, but the model has no dipoles: use one that has.")


def _in_fixed_frame(model: Committee, batch: Batch, place: Place) -> Committee | None:
    """A vibronic model as SHARC runs it, for as long as a trajectory has stayed in its frame."""
    vibronic, *others = model.parts
    if others or not isinstance(vibronic, Vibronic):
        return None
    if place.previous and not place.previous.fixed_frame:
        return None
    return _unaligned(vibronic) if vibronic.lie_in_frame(batch.positions) else None


@lru_cache(maxsize=8)
def _unaligned(vibronic: Vibronic) -> Committee:
    return Committee([vibronic.in_fixed_frame()])


@lru_cache(maxsize=64)
def _selection(served: States, requested: States) -> tuple[Array, Array]:
    """The indices, among those served, of the requested states and of their sublevels."""
    states = served.indices_of(requested)
    return states, np.flatnonzero(np.isin(served.sublevel_states, states))


def _blocks(
    request: QMIn, provider: Provider, batch: Batch, prediction: Prediction, memory: Memory
) -> dict[str, Array]:
    mean, tasks, n_states = prediction.mean[0], request.tasks, len(request.states)
    states, sublevels = _selection(provider.states, request.states)
    pairs = states[:, None], states
    values = {}
    if tasks & {"h", "soc"}:
        values["h"] = mean.hamiltonian[sublevels[:, None], sublevels]
    if "dm" in tasks:
        zeros = np.zeros((n_states, n_states, 3))
        values["dm"] = zeros if mean.dipoles is None else mean.dipoles[pairs]
    if mean.gradients is not None:
        chosen = slice(None) if request.gradients is None else request.gradients
        values["grad"] = np.zeros((n_states, *request.positions.shape))
        values["grad"][chosen] = mean.gradients[states[chosen]]
    if mean.nacs is not None:
        values["nacdr"] = mean.nacs[pairs]
    if mean.overlaps is not None:
        overlaps = mean.overlaps[pairs]
        if "overlap" in tasks:
            values["overlap"] = overlaps
        if "nacdt" in tasks and request.dt:  # the mean over the step, which is how SHARC uses it
            values["nacdt"] = (overlaps - overlaps.T) / (2 * request.dt)
    # The signs already continue. Saying so, even unasked, keeps SHARC from guessing at them.
    if "phases" in tasks or ("h" in values and request.step and "overlap" not in tasks):
        values["phases"] = np.ones((n_states, 1))
    if "dmdr" in tasks:
        values["dmdr"] = coupling_slopes(provider, batch, memory, "dipoles")[0][pairs]
    return {name: to_block(name, request.states, value) for name, value in values.items()}


def _spreads(prediction: Prediction, requested: States) -> dict[str, Array]:
    std = prediction.std
    if std is None:
        return {}
    states, _ = _selection(std.states, requested)
    spreads = {"energy_spread_eV": std.energies[0, states]}
    if std.gradients is not None:
        # fmax turns the NaN of a gradient that was not asked for into zero.
        spreads["gradient_spread_eV_per_A"] = np.fmax(std.gradients[0, states].mean((1, 2)), 0)
    return spreads
