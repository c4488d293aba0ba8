"""The entry point that lists the calculator in `ase info --plugins`."""

try:
    from ase._4.plugins.plugin import CalculatorPlugin
except ImportError:  # ASE's plug-in interface is experimental, and may move
    __ase_plugins__ = set()
else:
    __ase_plugins__ = {
        CalculatorPlugin(
            "ExcitedStateCalculator", implementation="ase_excited.calculator.ExcitedStateCalculator"
        )
    }
