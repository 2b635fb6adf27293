"""Video in UDP datagrams, with no session and no SDP file: RTP and MPEG-TS.

FFmpeg's receiver must be told the codec, and neither counts losses nor follows a restart.
"""
