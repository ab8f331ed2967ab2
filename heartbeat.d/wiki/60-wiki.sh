#!/bin/sh
# Takes in edited pages and rebuilds the index; then warms the embedding cache, in normal mode only.
singularity-step wiki_index 30
indexed=$?
singularity-step wiki_embeddings 120 && exit "$indexed"
