# The bundled committee `ch2s`: pi, n and pi* of thioformaldehyde.
geometry: ch2s.xyz
reference:
  program: openmolcas
  basis: 6-31G*
  states: [2, 0, 2]
  active_electrons: 4
  active_orbitals: 3
state: S1
time_fs: 200
trajectories: 60
max_labels: 120
thresholds: {energies: 0.04}
