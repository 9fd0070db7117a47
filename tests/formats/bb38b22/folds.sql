CREATE OR REPLACE VIEW "current_rates" AS
SELECT
  "r".*
FROM "rates" AS "r"
WHERE
  "r"."version" = (
    SELECT
      "c"."version"
    FROM "rates" AS "c"
    WHERE
      "c"."kind" = 'current'
  )
  AND "r"."kind" IN ('level', 'prior', 'bin');
SELECT
  "i".*,
  COALESCE("t0"."te0", "p0"."te0") AS "k_y_te",
  COALESCE("t0"."n0", 0) AS "k_y_n",
  COALESCE("t1"."te0", "p0"."te0") AS "x_y_te",
  COALESCE("t1"."n0", 0) AS "x_y_n",
  COALESCE("t2"."te0", "p1"."te0") AS "k_colour_te_green",
  COALESCE("t2"."te1", "p1"."te1") AS "k_colour_te_red",
  COALESCE("t2"."n0", 0) AS "k_colour_n",
  COALESCE("t3"."te0", "p1"."te0") AS "x_colour_te_green",
  COALESCE("t3"."te1", "p1"."te1") AS "x_colour_te_red",
  COALESCE("t3"."n0", 0) AS "x_colour_n"
FROM "asked" AS "i"
CROSS JOIN (
  SELECT
    MAX(CASE WHEN "r"."depth" = 0 THEN "r"."prior" END) AS "edge0",
    MAX(CASE WHEN "r"."depth" = 0 THEN "r"."level" END) AS "label0",
    MAX(CASE WHEN "r"."depth" = 1 THEN "r"."prior" END) AS "edge1",
    MAX(CASE WHEN "r"."depth" = 1 THEN "r"."level" END) AS "label1",
    MAX(CASE WHEN "r"."depth" = 2 THEN "r"."prior" END) AS "edge2",
    MAX(CASE WHEN "r"."depth" = 2 THEN "r"."level" END) AS "label2"
  FROM "current_rates" AS "r"
  WHERE
    "r"."kind" = 'bin' AND "r"."feature" = 'x'
) AS "b1"
LEFT JOIN (
  SELECT
    "r"."level",
    MAX("r"."te") AS "te0",
    MAX("r"."n") AS "n0"
  FROM "current_rates" AS "r"
  WHERE
    (
      "r"."kind" = 'level' AND "r"."feature" = 'k_y'
    ) AND "r"."depth" = 0
  GROUP BY
    "r"."level"
) AS "t0"
  ON COALESCE('=' || CAST("i"."k" AS TEXT), '') = COALESCE('=' || "t0"."level", '')
LEFT JOIN (
  SELECT
    "r"."level",
    MAX("r"."te") AS "te0",
    MAX("r"."n") AS "n0"
  FROM "current_rates" AS "r"
  WHERE
    (
      "r"."kind" = 'level' AND "r"."feature" = 'x_y'
    ) AND "r"."depth" = 0
  GROUP BY
    "r"."level"
) AS "t1"
  ON COALESCE(
    '=' || CASE
      WHEN "i"."x" IS NULL OR LOWER(CAST("i"."x" AS TEXT)) = 'nan'
      THEN NULL
      WHEN CAST(CAST("i"."x" AS TEXT) AS DOUBLE) >= "b1"."edge2"
      THEN "b1"."label2"
      WHEN CAST(CAST("i"."x" AS TEXT) AS DOUBLE) >= "b1"."edge1"
      THEN "b1"."label1"
      ELSE "b1"."label0"
    END,
    ''
  ) = COALESCE('=' || "t1"."level", '')
LEFT JOIN (
  SELECT
    "r"."level",
    MAX(CASE WHEN "r"."class" = 'green' THEN "r"."te" END) AS "te0",
    MAX(CASE WHEN "r"."class" = 'red' THEN "r"."te" END) AS "te1",
    MAX(CASE WHEN "r"."class" = 'green' THEN "r"."n" END) AS "n0",
    MAX(CASE WHEN "r"."class" = 'red' THEN "r"."n" END) AS "n1"
  FROM "current_rates" AS "r"
  WHERE
    (
      "r"."kind" = 'level' AND "r"."feature" = 'k_colour'
    ) AND "r"."depth" = 0
  GROUP BY
    "r"."level"
) AS "t2"
  ON COALESCE('=' || CAST("i"."k" AS TEXT), '') = COALESCE('=' || "t2"."level", '')
LEFT JOIN (
  SELECT
    "r"."level",
    MAX(CASE WHEN "r"."class" = 'green' THEN "r"."te" END) AS "te0",
    MAX(CASE WHEN "r"."class" = 'red' THEN "r"."te" END) AS "te1",
    MAX(CASE WHEN "r"."class" = 'green' THEN "r"."n" END) AS "n0",
    MAX(CASE WHEN "r"."class" = 'red' THEN "r"."n" END) AS "n1"
  FROM "current_rates" AS "r"
  WHERE
    (
      "r"."kind" = 'level' AND "r"."feature" = 'x_colour'
    ) AND "r"."depth" = 0
  GROUP BY
    "r"."level"
) AS "t3"
  ON COALESCE(
    '=' || CASE
      WHEN "i"."x" IS NULL OR LOWER(CAST("i"."x" AS TEXT)) = 'nan'
      THEN NULL
      WHEN CAST(CAST("i"."x" AS TEXT) AS DOUBLE) >= "b1"."edge2"
      THEN "b1"."label2"
      WHEN CAST(CAST("i"."x" AS TEXT) AS DOUBLE) >= "b1"."edge1"
      THEN "b1"."label1"
      ELSE "b1"."label0"
    END,
    ''
  ) = COALESCE('=' || "t3"."level", '')
CROSS JOIN (
  SELECT
    MAX("r"."te") AS "te0",
    MAX("r"."n") AS "n0"
  FROM "current_rates" AS "r"
  WHERE
    "r"."kind" = 'prior' AND "r"."feature" = 'k_y'
) AS "p0"
CROSS JOIN (
  SELECT
    MAX(CASE WHEN "r"."class" = 'green' THEN "r"."te" END) AS "te0",
    MAX(CASE WHEN "r"."class" = 'red' THEN "r"."te" END) AS "te1",
    MAX(CASE WHEN "r"."class" = 'green' THEN "r"."n" END) AS "n0",
    MAX(CASE WHEN "r"."class" = 'red' THEN "r"."n" END) AS "n1"
  FROM "current_rates" AS "r"
  WHERE
    "r"."kind" = 'prior' AND "r"."feature" = 'k_colour'
) AS "p1";
