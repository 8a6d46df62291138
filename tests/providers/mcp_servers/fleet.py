"""An app for real workers: one agent needs the server at SHOP_URL, and one does not."""

import os

from providers.mcp_servers.shops import PATIENT, clerk

from perdure import App, MCPServer

shop = MCPServer("shop", url=os.environ["SHOP_URL"], options={"pay": PATIENT})
app = App([clerk(shop), clerk(name="greeter")])
