geometry: lih.xyz
reference:
  program: pyscf
  basis: sto-3g
  states: [2]              # singlets, doublets, triplets
  active_electrons: 2
  active_orbitals: 2
state: S1
time_fs: 30
trajectories: 40
max_labels: 60
