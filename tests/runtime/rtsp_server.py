"""GStreamer's RTSP server on loopback, as a 640x360 red camera. Arguments: port, password."""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

Gst.init(None)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=sys.argv[1])
factory = GstRtspServer.RTSPMediaFactory(protocols=GstRtsp.RTSPLowerTrans.TCP)
factory.set_launch(
    "videotestsrc is-live=true pattern=red ! "
    "video/x-raw,format=I420,width=640,height=360,framerate=20/1 ! jpegenc ! rtpjpegpay name=pay0"
)
permissions = GstRtspServer.RTSPPermissions()
for permission in ("media.factory.access", "media.factory.construct"):
    permissions.add_permission_for_role("viewer", permission, True)
factory.set_permissions(permissions)
token = GstRtspServer.RTSPToken()
token.set_string("media.factory.role", "viewer")
auth = GstRtspServer.RTSPAuth()
auth.add_basic(GstRtspServer.RTSPAuth.make_basic("admin", sys.argv[2]), token)
server.set_auth(auth)
server.get_mount_points().add_factory("/camera", factory)
if server.attach(None):
    print("ready", flush=True)
    GLib.MainLoop().run()
