"""The one reader of users' tables: CSV, TSV or JSON Lines, gzipped or not, from a file or stdin.

    with open_table(path, required=["arm", "reward"]) as table:
        for row in table:
            arm, reward = row.text("arm"), row.number("reward")

Rows stream. Whatever cannot be read with certainty is a `FileError` with the line and the cause.
"""
