import os

import torch

# Tests run side by side, and so do the commands that they start.
os.environ.update(OMP_NUM_THREADS="1", MPLBACKEND="Agg", SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
torch.set_num_threads(1)
