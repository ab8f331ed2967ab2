#!/bin/sh
# Asks every relay for what the subscriber may have missed. Then, whatever came of that, the local chores:
# zap receipts, slots, the profile, relay incidents and pruning.
status=0
singularity-step gap_fill 100 || status=$?
singularity-step maintenance 60 || status=$?
exit "$status"
