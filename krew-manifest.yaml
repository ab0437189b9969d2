# Written by `npm run release`.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: proxy-doctor
spec:
  version: v0.1.0
  homepage: https://example.invalid/kubectl-proxy-doctor
  shortDescription: Find out why a client cannot reach a Service
  description: |
    Finds out, with proof, why a client cannot reach a Service. It follows the
    connection through DNS, NetworkPolicy, kube-proxy's rules, firewalls, routes and
    tunnels to the backend's socket and back. It names the hop that fails, and
    prints the fix. With --probe it also sends test packets.
  caveats: |
    To read a node, this plugin runs a short-lived pod on the node's network with
    the NET_ADMIN and NET_RAW capabilities. For the roles that this needs, run:
      kubectl proxy-doctor rbac
    Shell completion is set up separately:
      kubectl proxy-doctor completion --help
  platforms:
    - selector:
        matchLabels:
          os: linux
          arch: amd64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_linux_amd64.tar.gz
      sha256: 4811f9c37b6cd343c400bf3d42c1d8dabde871ed26ec9354054bf5b5dcb2984a
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: linux
          arch: arm64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_linux_arm64.tar.gz
      sha256: 0a3152e2159054c2f0dca65b25060ffd195ee8ed005ab295c7d541f1a6d3ddb8
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: darwin
          arch: amd64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_darwin_amd64.tar.gz
      sha256: 80c0d520926f42bdead95f08d060dfa0151c58345b564d37ead4a3ec5e8fabb6
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: darwin
          arch: arm64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_darwin_arm64.tar.gz
      sha256: ef51f4c56512c19c5fea04646735f5ab3bcb21c0ca26992e0182fd5b1be618e4
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: windows
          arch: amd64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_windows_amd64.tar.gz
      sha256: ba7c357cc7f3128788f64d0f7bf4bdd55bf8302e838569184601b631a109fff8
      bin: kubectl-proxy_doctor.exe
    - selector:
        matchLabels:
          os: windows
          arch: arm64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_windows_arm64.tar.gz
      sha256: eba5ebc9bf9c0ed9878ff2b8f7250ccc141b45d637c35ceca044363ad1dca29e
      bin: kubectl-proxy_doctor.exe
