"""How TensorFlow words its refusals."""

import tensorflow as tf

from gradcheck_adapter.prose import Phrase

ANY = "no_gradient forward vmap compile"
PHRASES = (
    Phrase(ANY, kinds=(NotImplementedError, tf.errors.UnimplementedError)),
    Phrase(ANY, "no gradient (is )?defined|has no entry for", LookupError),
    Phrase(ANY, r"not (yet )?(implemented|support)", (ValueError, RuntimeError, tf.errors.OpError)),
    Phrase("forward vmap compile", "symbolic"),
    Phrase("compile", "unsupported op|compile-time constant", tf.errors.OpError),
)
