# Written by `npm run release`.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: proxy-doctor
spec:
  version: v0.1.0
  homepage: https://example.invalid/kubectl-proxy-doctor
  shortDescription: Find out why a Service fails on a node
  description: |
    Finds out, with proof, why a Service does not work from a node. It computes
    the iptables, IPVS or nftables rules that kube-proxy should have written, and
    compares them with the rules on each node. It also finds stale UDP conntrack
    entries, unready endpoints and faults of kube-proxy itself.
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
      sha256: 33d2a7169c69e84d925e40c1dad1a6e7264a4866f79299b31200053e089c814e
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: linux
          arch: arm64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_linux_arm64.tar.gz
      sha256: ae260eda971d98bdea7a7387f2df222a64829a83a973aff71438b28d478c1e7e
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: darwin
          arch: amd64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_darwin_amd64.tar.gz
      sha256: dfe3268b4bbd4b6516d2800d5d9d80a9042ccf8cfc227fc4daa6bb5a3b90fd71
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: darwin
          arch: arm64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_darwin_arm64.tar.gz
      sha256: 9652d3f3d723608a80123f64967886b4ec13f13c17ef517d969dcd071df664ac
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: windows
          arch: amd64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_windows_amd64.tar.gz
      sha256: 236a6d2e669fc0c14c275556d69d824a20dfb58eb42243e7c514dc4cb90e22a8
      bin: kubectl-proxy_doctor.exe
    - selector:
        matchLabels:
          os: windows
          arch: arm64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_windows_arm64.tar.gz
      sha256: a9493c4684cc66efcef4a2d6b23a069f61cd639b0bf4a653155af410e03c0eb7
      bin: kubectl-proxy_doctor.exe
