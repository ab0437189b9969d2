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
      sha256: 8c85c67ba64c9d4c490da72485e689068815b847d2d1076275393b255da42a3e
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: linux
          arch: arm64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_linux_arm64.tar.gz
      sha256: 4eef7eafd38fa9c0974f218e4cd1b6bc7973619b8a8e772ec394e3c33d2b77e1
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: darwin
          arch: amd64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_darwin_amd64.tar.gz
      sha256: 5bf0a3965c2219a3b8bd63c57834ef487ddf4dfaa0a044ad3222ddeddeb4dd36
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: darwin
          arch: arm64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_darwin_arm64.tar.gz
      sha256: 53f269c2794f52e57349e5363246dd40e3ff2c5c7ffe61415769df06a7da1a8e
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: windows
          arch: amd64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_windows_amd64.tar.gz
      sha256: fc78578f849f15633b3756d070bb1dd162efc9a660c4f4958e52f9a454b730d5
      bin: kubectl-proxy_doctor.exe
    - selector:
        matchLabels:
          os: windows
          arch: arm64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_windows_arm64.tar.gz
      sha256: def71088885cc90f8bbfb12f545093521ced451b2f59577398081888b42f86ed
      bin: kubectl-proxy_doctor.exe
