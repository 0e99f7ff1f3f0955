{
  "targets": [
    {
      "target_name": "slicegate",
      "sources": ["addon/descriptors.cc", "addon/module.cc", "addon/socket.cc", "addon/tun.cc"],
      "include_dirs": ["<!(node -p \"require('path').resolve(require('node-addon-api').include_dir)\")"],
      "defines": ["NAPI_VERSION=8", "NAPI_CPP_EXCEPTIONS"],
      "cflags!": ["-fno-exceptions"],
      "cflags_cc!": ["-fno-exceptions"],
      "cflags_cc": ["-Wall", "-Wextra"]
    }
  ]
}
