"""Translation of one lane's jaxpr to LLVM IR. `module.emit_lane` is the entry point."""
