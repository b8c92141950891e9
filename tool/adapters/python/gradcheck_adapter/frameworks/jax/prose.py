"""How JAX words its refusals."""

import jax

from gradcheck_adapter.prose import Phrase

PHRASES = (
    Phrase("no_gradient forward", kinds=NotImplementedError),
    # One that lacks another rule there has been led astray by the transformation, since the plain call works.
    Phrase("vmap compile", "batching rule|translation rule", NotImplementedError),
    Phrase("no_gradient", r"not (yet )?(implemented|support)", (ValueError, RuntimeError)),
    Phrase("forward", "forward-mode", TypeError),
    Phrase("vmap compile", kinds=(jax.errors.JAXTypeError, jax.errors.JAXIndexError)),
    Phrase("vmap compile", "Trace[dr]", (TypeError, IndexError, ValueError)),  # Where a plain number is needed.
    Phrase("vmap", "vmap is only supported|vmap_method"),
)
