"""How PyTorch words its refusals."""

from gradcheck_adapter.prose import Phrase

PHRASES = (
    Phrase("no_gradient forward vmap compile autocast", kinds=NotImplementedError),
    Phrase("no_gradient vmap compile", r"not (yet )?(implemented|support)", (RuntimeError, ValueError)),
    Phrase("no_gradient", "differentiate twice", RuntimeError),
    Phrase("forward", "forward (mode )?AD|forward-mode", RuntimeError),
    Phrase("vmap", r"vmap|batching rule|BatchedTensor|Sparse \w+ tensors do not have", RuntimeError),
    # The gradient is taken with torch.func in both.
    Phrase("vmap compile", "functorch|saved tensor hooks", RuntimeError),
    Phrase("vmap compile", "access (the )?(data pointer|storage)", RuntimeError),
    # Generated code is built by the host's C++ compiler, which may be missing or too old.
    Phrase("no_compiler", "InvalidCxxCompiler|CppCompileError"),
)
