from typing import final

@final
class Kernel:
    @property
    def state_words(self) -> int: ...
    @property
    def record_words(self) -> int: ...
