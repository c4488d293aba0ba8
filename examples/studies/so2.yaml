# The bundled committee `so2`: three lone pairs and pi*, which give the B1, A2 and B2 states.
geometry: so2.xyz
reference:
  program: openmolcas
  basis: 6-31G*
  states: [3, 0, 3]
  active_electrons: 6
  active_orbitals: 4
state: S2
time_fs: 200
trajectories: 60
max_labels: 120
thresholds: {energies: 0.04}
