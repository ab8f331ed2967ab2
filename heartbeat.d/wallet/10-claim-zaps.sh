#!/bin/sh
# Claims what was paid to the being's Lightning address, and books it as income.
exec singularity-step claim
