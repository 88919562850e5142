import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardfs.base.masking import mask_credentials

SECRET = "s3cr3tV4lue0123456789"
CARRIERS = [
    "git clone https://me:{}@example.com/repo.git",
    "git clone https://me:p@{}@example.com/repo.git",
    "git clone https://{}@example.com/repo.git",
    "psql postgres://app:{}@db/main",
    "tool --password={} run",
    "tool --password {} run",
    "tool --api-key '{} more' run",
    "tool '--password=two {}' run",
    "env AWS_SECRET_ACCESS_KEY={} aws s3 ls",
    'export GITHUB_TOKEN="{}"',
    "PGPASSWORD={} psql",
    "STRIPE_KEY={} make",
    "aws configure set aws_secret_access_key {}",
    "npm config set //example.com/:_authToken={}",
    "curl -H 'Authorization: Bearer {}' example.com",
    "curl -H 'X-Api-Key: {}' example.com",
    "curl -H 'Cookie: a=1; b={}' example.com",
    "curl -u me:{} example.com",
    "curl 'https://example.com/?a=1&access_token={}&b=2'",
    """curl -d '{{"user": "me", "password": "{}"}}' example.com""",
    "mysql -u root -p{} shop",
    "sshpass -p {} ssh host",
    "docker login -u me -p {}",
    "mysql -p{}",
    "/usr/bin/mysql -h db -u root -p{} shop",
    "mysqldump -uroot -p{} shop",
    "mariadb-dump -uroot -p{} shop",
    "mysql -e 'drop database a; select 1' -p{}",
    "mysql -e 'drop table a;' -u root -p{}",
    "MYSQL_PWD={} mysql",
    "SSHPASS={} sshpass -e ssh a",
    "DBPASS={} x",
    "DB_PW={} x",
    "REDISCLI_AUTH={} redis-cli",
    "psql 'host=db user=me password={} dbname=a'",
    "tool --password {}",
    "tool --pass {}",
    "tool --pwd {}",
    "tool --pw={}",
    "tool -password {}",
    "curl -u a:{} h",
    "curl -su a:{} h",
    "curl -fsSLu a:{} h",
    "curl -u 'a:two {}' h",
    "curl -U a:{} h",
    "curl --oauth2-bearer {} h",
    "curl -E cert.pem:{} h",
    "http -a me:{} h",
    "http --auth me:{} h",
    "mongosh -u me -p {}",
    "mongorestore --drop -u me -p {}",
    "sqlcmd -S db -U sa -P {}",
    "sqlplus scott/{}@db",
    "cqlsh -u a -p {}",
    "redis-cli -a {} flushall",
    "valkey-cli -a {} flushall",
    "redis-cli AUTH {}",
    "ldapsearch -D cn=a -w {}",
    "helm registry login -u a -p {} h",
    "az login -u a -p {}",
    "oc login -p {}",
    "twine upload -u a -p {} dist/*",
    "zip -P {} a.zip b",
    "unzip -P {} a.zip",
    "7z a -p{} a.7z b",
    "openssl enc -aes-256-cbc -k {}",
    "openssl rsa -passin pass:{}",
    "keytool -storepass {0} -keypass {0}",
    "ssh-keygen -N {}",
    "htpasswd -b f me {}",
    "smbclient -U me%{} //h/s",
    "echo {} | sudo -S ls",
    "echo {} | docker login --password-stdin",
    "echo me:{} | chpasswd",
    "sudo -S ls <<< {}",
    "psql -c \"ALTER USER a WITH PASSWORD '{}'\"",
    "mysql -e \"CREATE USER a IDENTIFIED BY '{}'\"",
    "mysqladmin -u root password {}",
    "java -Ddb.password={} x",
    "git config user.password {}",
    "gh secret set A --body {}",
    "kubectl create secret generic a --from-literal=password={}",
    "mosquitto_pub -u a -P {}",
    "lftp -u me,{} h",
    "vault login {}",
    "tool 'Server=a;Uid=b;Pwd={};'",
    "wget --http-password={} h",
    "migrate -database 'root:{}@tcp(db:3306)/a'",
    "mysql '-p{}!' shop",
    "bash -c 'mysql -pa'; bash -c 'mysql -p{}'",
    "echo ghp_{}",
    "echo sk-ant-{}",
    "echo eyJhbGciOiJIUzI1NiJ9.{}.abc",
    "echo '-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----' > key",
    "-----BEGIN RSA PRIVATE KEY-----\n{}",
]
ORDINARY = [
    "git commit -m 'fix the token parser' --author=me",
    "git clone ssh://git@example.com:22/repo.git",
    "mkdir -p src/keys && sort --key=2 list",
    "docker run -u 1000:1000 -p 80:80 image",
    "docker login --password-stdin example.com",
    "tool --token-file /run/token --max-tokens 50",
    "PATH=/bin PWD=/home/me MONKEY=1 make",
    "pip install tokenizers==0.2 task-runner-with-a-long-name",
    "docker run --name mongo -p 27017:27017 mongo",
    "mysql -p shop; mkdir -p out",
    "gzip -P a && unzip -p a.zip b",
    "curl -sL https://example.com:8443/a -o b",
    "echo 1 | sudo tee /proc/x",
    "git commit -m 'ask for the password ' -m \"reset password\"",
    "echo 密码 > 笔记.txt",
]


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_credential_is_hidden(carrier):
    masked = mask_credentials(carrier.format(SECRET))
    assert SECRET not in masked
    assert "***" in masked
    assert masked[:3] == carrier[:3]


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_left_alone(text):
    assert mask_credentials(text) == text


def test_the_rest_of_a_command_stays_readable():
    masked = mask_credentials("TOKEN=abc git push https://me:pw@example.com/r --force; rm x")
    assert masked == "TOKEN=*** git push https://me:***@example.com/r --force; rm x"


@settings(derandomize=True, database=None, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(ORDINARY), max_size=3), st.sampled_from(CARRIERS), st.sampled_from(ORDINARY))
def test_a_credential_is_hidden_among_other_commands(before, carrier, after):
    assert SECRET not in mask_credentials(" && ".join([*before, carrier.format(SECRET), after]))


@pytest.mark.parametrize("carrier", [*CARRIERS, "export GITHUB_TOKEN='{}'", "tool --password '{}'"])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_credential_is_hidden_inside_quoted_commands(carrier, depth):
    command = carrier.format(SECRET)
    for _ in range(depth):
        command = shlex.join(["bash", "-c", command])
    assert SECRET not in mask_credentials(command)
