"""`longhaul migrate`: applies the database's migrations."""

from longhaul.log import migrations
from longhaul.settings import Settings


async def main(settings: Settings) -> int:
    applied = await migrations.migrate_when_reachable(settings.required("postgres_url"))
    done = f"Applied {len(applied)} migration(s)" if applied else "Nothing to apply"
    print(f"{done}. The database is at migration {migrations.newest()}.")
    return 0
