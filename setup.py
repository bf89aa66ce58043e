"Hands the facts in settings.ini to setuptools."

from configparser import ConfigParser

from setuptools import setup

parser = ConfigParser()
parser.read("settings.ini", encoding="utf-8")
settings = parser["DEFAULT"]
export = settings["export_requirements"].split()

setup(
    author=settings["author"],
    license_expression=settings["license"],
    python_requires=">=" + settings["min_python"],
    install_requires=settings["requirements"].split(),
    extras_require={"export": export, "dev": export + settings["dev_requirements"].split()},
    entry_points={
        "console_scripts": settings["console_scripts"].split(),
        "nbdev": ["ipnet_hoi=ipnet_hoi._modidx:d"],
    },
)
