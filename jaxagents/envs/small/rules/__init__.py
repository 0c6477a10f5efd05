"""The bare games. Each has a state, `start(words)` and `play(state, action, words)`.

`words` is uint32[WORDS] of random bits. A restart happens inside `play`, so its percept has the old
round's reward and the new round's observation.
"""
