"""How MLX words its refusals."""

from gradcheck_adapter.prose import Phrase

PHRASES = (
    Phrase("no_gradient forward vmap compile", r"not ?(yet )?(implemented|support)|\bNYI\b"),
    Phrase("no_gradient forward", "Cannot calculate (VJP|JVP)"),
    Phrase("forward vmap compile", "Attempting to eval"),
    Phrase("no_compiler", "Failed to compile function"),
)
