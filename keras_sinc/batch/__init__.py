"""The padded batch: its typed form, its codec, tiles, size buckets and packing."""
