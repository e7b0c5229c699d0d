"""What the slice sampler needs of the tracing models."""


class SlicesByMastery:
    """A mixin of the tracing models."""
