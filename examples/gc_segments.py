"""Cut a genome into segments that are rich and poor in G and C.

Name a FASTA file with one sequence, such as phage lambda's (NC_001416). Without one, the genome is
simulated.
"""

import sys
from pathlib import Path

import numpy as np

from emcore import HMM, families

if len(sys.argv) > 1:
    lines = Path(sys.argv[1]).read_text().splitlines()
    genome = "".join(line.strip() for line in lines if not line.startswith(">"))
else:
    rng = np.random.default_rng(0)
    gc = np.repeat([0.55, 0.42] * 3, [20_000, 9_000, 2_000, 7_000, 5_000, 4_000])
    codes = 2 * (rng.random(len(gc)) < gc) + rng.integers(2, size=len(gc))
    genome = "".join(np.array(list("ATGC"))[codes])

model = HMM(families.DNA(), 2, random_state=0).fit(genome)
path = model.predict(genome)
starts = np.flatnonzero(np.diff(path, prepend=-1))

for start, stop in zip(starts, [*starts[1:], len(genome)], strict=True):
    _, c, g, _ = model.probs_[path[start], 0]
    print(f"{start + 1:>9,} to {stop:>9,}: {c + g:.0%} GC")
