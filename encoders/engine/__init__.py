"""All that depends on which Spark this is: caching, memory budgets, joins and expressions that differ by version.

Whatever needs Spark imports this room first, so this is where a Spark that is too old is refused.
"""

import pyspark

from outfold.engine.releases import import_connect, refuse_too_old

refuse_too_old(pyspark.__version__)
if not hasattr(pyspark, "SparkContext"):  # pyspark-client, where any call may be the first to import Connect
    import_connect()
