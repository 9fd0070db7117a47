"""The object stores that pyarrow and deltalake reach. Each has a module with these names:

`CURE` says what to check when a request fails. `open_bucket(host)` gives pyarrow's client, and the path that the bucket
has there. `storage_options(host)` gives what the user's variables say, as deltalake's options.
"""

from outfold.storage import aws, azure, gcp

BY_STORE = {"s3": aws, "abfss": azure, "gs": gcp}
