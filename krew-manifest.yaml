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
      sha256: 1c932331691a4a83d227cf234a6a5fe5b8b0808f386e94a75ab6a174bc6262bd
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: linux
          arch: arm64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_linux_arm64.tar.gz
      sha256: 1b4ecb066a31d8b0ce2126ab5340ee78c530123ab89b2b6b2e71d251dfe31294
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: darwin
          arch: amd64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_darwin_amd64.tar.gz
      sha256: 941b347214c71c57d61796358121d7e1cfbca21ae7f86276c61335f931a79d75
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: darwin
          arch: arm64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_darwin_arm64.tar.gz
      sha256: db50a72cd41f1dfa016e1fefb467048df98230a4e7623abd0f4aacba6f5ee9a3
      bin: kubectl-proxy_doctor
    - selector:
        matchLabels:
          os: windows
          arch: amd64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_windows_amd64.tar.gz
      sha256: 3af4658aebdd9eea74d9386ff24584dfbebe75a2f497b698cf2f19af8496ce8b
      bin: kubectl-proxy_doctor.exe
    - selector:
        matchLabels:
          os: windows
          arch: arm64
      uri: https://example.invalid/kubectl-proxy-doctor/releases/download/v0.1.0/kubectl-proxy-doctor_v0.1.0_windows_arm64.tar.gz
      sha256: 69f48b05e8118f1fc2e5fe146bdf67f4111ca03059bf3e2932132b57cbb47fc8
      bin: kubectl-proxy_doctor.exe
