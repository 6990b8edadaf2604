"""Values in other forms: as JSON, as exact numbers, and from users' Arrow types."""

from typing import TYPE_CHECKING

from bulk_io.lazy import public_names

if TYPE_CHECKING:
    from bulk_io.values.coerce.scalars import from_text
    from bulk_io.values.hashes import blake2b_128, hmac_sha256
    from bulk_io.values.json import to_json
    from bulk_io.values.numbers import Mask, are_plain_numbers, exact_numbers, with_numbers
else:
    __getattr__ = public_names(__name__)
