"""Which engine serves which settings."""

from ase import Atoms

from ase_excited.core.provider import Provider, stated_charge
from ase_excited.dynamics.engine import Engine
from ase_excited.dynamics.fewest_switches import FewestSwitches, SpinMixed
from ase_excited.dynamics.gap_hopping import LandauZener, ZhuNakamura
from ase_excited.dynamics.settings import Settings
from ase_excited.sampling.molecule import require_free_molecule


def make_engine(provider: Provider, atoms: Atoms, settings: Settings) -> Engine:
    """The engine for molecules with the elements, masses and charge of `atoms`."""
    require_free_molecule(atoms)
    settings = settings.resolved(provider)
    gap_schemes: dict[str | None, type[Engine]] = {
        "landau-zener": LandauZener,
        "zhu-nakamura": ZhuNakamura,
    }
    scheme = gap_schemes.get(settings.hopping, SpinMixed if settings.spin_orbit else FewestSwitches)
    return scheme(provider, atoms.numbers, atoms.get_masses(), stated_charge(atoms), settings)
