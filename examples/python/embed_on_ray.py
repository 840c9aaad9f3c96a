"""Embeds a column of Parquet files on a Ray cluster: python embed_on_ray.py MODEL FROM TO"""

import sys

import quern.ray
import ray

name, source, target = sys.argv[1:]
quern.ray.embed(ray.data.read_parquet(source), name, column="text", truncate=True).write_parquet(
    target
)
