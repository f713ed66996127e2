from setuptools import find_packages, setup

# pyproject.toml cannot both search for packages and map one from another folder.
setup(
    packages=[*find_packages(include=["mairl", "mairl.*"]), "mairl.experts"],
    package_dir={"mairl": "mairl", "mairl.experts": "experts"},
)
