"""Workspaces with links and modes, which `write_files` cannot make."""

from perdure.producers.background import wait
from perdure.producers.session_service import SessionService


def store_tree(site, session, tree):
    service = SessionService(site.client.__perdure__, session)
    assert wait(service._amend(files=[wait(service.workspace()).edit(tree)])) == "ok"
    return site.client.session(session)
