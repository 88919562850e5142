"""Hides a password that only its place on a command line gives away, as in `mysql -pSECRET`."""

import re
from functools import partial

VALUE = r"""(?:"[^"\n]{0,4096}+"|'[^'\n]{0,4096}+'|["']?[^\s"'&;|]++)"""
_ARGUMENTS = r"""(?:"[^"]*+"|'[^']*+'|\\\n|[^|;&\n])*+"""
_NOT_PORTS = r"(?!\d++:\d)"  # as in `docker run --name mongo -p 27017:27017`
_USER = r"""["']?[\w.@\\-]{0,256}+"""
# What stands just before the password, by how the program's name or a subcommand begins.
_BEFORE = {
    ("mysql", "mariadb", "7z", "unrar"): "-p",
    ("mysqladmin", "mariadb-admin"): "password ",
    ("login", "mongo", "cqlsh", "twine"): f"-p ?{_NOT_PORTS}",
    ("sqlcmd", "bcp", "zip", "unzip", "mosquitto_"): "-P ?",
    ("redis-cli", "valkey-cli"): "(?:-a|AUTH|auth) ",
    ("ldap",): "-w ?",
    ("openssl",): "-k ",
    ("ssh-keygen",): "-[NP] ",
    ("curl",): rf"(?:-[A-Za-z]{{0,8}}[uUE] ?|--cert ){_USER}:|--oauth2-bearer ",
    ("http ", "https ", "xh "): f"-a {_USER}:",
    ("smbclient", "rpcclient"): f"(?:-U ?|--user[ =]){_USER}%",
    ("lftp",): f"-u ?{_USER},",
    ("sqlplus", "expdp", "impdp"): r"\w++/(?=[^\s/]++(?:\s|$))",
    ("htpasswd",): r"-[A-Za-z]{0,8}b[A-Za-z]{0,8} (?:\S++ ){1,4}?(?=\S++\s*+$)",
    ("vault login",): "(?![a-z]++=|-)",
    ("gh secret",): "(?:-b ?|--body[ =])",
}
_READS_ONE = r"(?:sudo(?: -\w++){0,4}? -\w{0,4}S|(?:sudo )?chpasswd|[^|;&\n]{0,256}--(?:password-stdin|with-token))"
# Each needs one of its signs in the text, and its first group stays.
SHAPES = {
    r"""(?<!\S)((?:-u ?|--(?:proxy-)?user[ =])(["'])?(?!\d++:\d)[^\s:"']{0,256}+:)(?!//)(?(2)[^"'\n]|[^\s"'])++""": (
        "-u",
    ),
    rf"(sshpass(?: -\w++){{0,4}}? -p ?){VALUE}": ("sshpass",),
    rf"(\b(?:echo(?: -n)?|printf(?: \S?%s\S{{0,4}})?) ){VALUE}(?= ?\| ?{_READS_ONE})": (
        "sudo",
        "chpasswd",
        "-stdin",
        "--with-token",
    ),
    rf"((?:sudo -\w{{0,4}}S|chpasswd|--password-stdin|--with-token)[^|;&\n<]{{0,256}}+<<< ?){VALUE}": ("<<<",),
    rf"""(?i)(\b(?:identified(?: with \w++)? by|(?<!-)password) )(?='[^\s']|"[^\s"]){VALUE}""": (
        "identified ",
        "password ",
    ),
    r"(?i)(;pwd=)[^\s;\"']++": (";pwd=",),
    r"(?<![\w.-])([\w.-]++:)[^\s@]{1,256}+(?=@(?:tcp|unix)\()": ("@tcp(", "@unix("),
}


def mask_password_options(text: str, mask: str) -> str:
    for programs, before in _BEFORE.items():
        if present := [program for program in programs if program in text]:
            command = rf"(?<![\w.-])((?:{'|'.join(present)})(?:(?<= )|[\w-]*+ ))({_ARGUMENTS})"
            text = re.sub(command, partial(_masked_command, before, mask), text)
    return text


def _masked_command(before: str, mask: str, found: re.Match[str]) -> str:
    # `shlex.join` puts the quote before the option.
    password = rf"""(?<!\S)(['"]?(?:{before}))(?!//){VALUE}"""
    return found[1] + re.sub(password, rf"\1{mask}", found[2])
