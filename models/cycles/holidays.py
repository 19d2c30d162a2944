"""--holidays: a country's code for the `holidays` package, or dates."""

import functools
import re
from datetime import date

from fourier_beam.models.comma_lists import split_list
from fourier_beam.models.errors import UsageError

_CODE = re.compile(r"(?P<country>[A-Za-z]{2,3})(?:-(?P<region>[\w ]{1,30}))?")
_DATES = re.compile(r'"?\d{4}-\d\d-\d\d(=|,|$)')


def names_a_file(text: str) -> bool:
    return not (_CODE.fullmatch(text) or _DATES.match(text))


@functools.lru_cache(64)
def holidays_of(text: str, year: int) -> dict[date, str]:
    """The name of each holiday in a year.

    `text` is as in NZ, NZ-AUK or `2024-12-25=Christmas,2024-12-31`.
    """
    code = _CODE.fullmatch(text)
    if code:
        return _of_country(code["country"], code["region"], year)
    return {day: name for day, name in _listed(text).items() if day.year == year}


def _of_country(country_code: str, region_code: str | None, year: int) -> dict[date, str]:
    import holidays  # Not above, since it is slow to import and --help reads this file.

    regions_by_country = holidays.list_supported_countries()
    country = country_code.upper()
    if country not in regions_by_country:
        raise UsageError(
            f"--holidays: no country has the code {country_code!r}; write it as in NZ or US"
        )
    region = None
    if region_code:
        regions = regions_by_country[country]
        region = {name.upper(): name for name in regions}.get(region_code.upper())
        if region is None:
            advice = f"choose from {', '.join(regions)}" if regions else "leave it out"
            raise UsageError(f"--holidays: {country} has no region {region_code!r}; {advice}")
    return dict(holidays.country_holidays(country, subdiv=region, years=year, expand=False))


@functools.lru_cache(4)
def _listed(text: str) -> dict[date, str]:
    names = {}
    for item in split_list(text):
        day, _, name = item.partition("=")
        try:
            names[date.fromisoformat(day)] = name
        except ValueError as error:
            raise UsageError(f"--holidays: {error}; write dates as in 2024-12-25") from None
    return names
