# Makes doctor's result a node condition. Mount this in node-problem-detector's pod, and start it with
#   --config.custom-plugin-monitor=/config/iptables-doctor.json
# The pod needs hostNetwork, NET_ADMIN, NET_RAW, /run/xtables.lock, iptables and the shim.
apiVersion: v1
kind: ConfigMap
metadata:
  name: iptables-doctor-plugin
  namespace: kube-system
data:
  iptables-doctor.json: |
    {
      "plugin": "custom",
      "pluginConfig": {
        "invoke_interval": "60s",
        "timeout": "50s",
        "max_output_length": 200,
        "concurrency": 1
      },
      "source": "iptables-doctor",
      "conditions": [
        {"type": "IptablesProblem", "reason": "IptablesHealthy", "message": "doctor finds no failure"}
      ],
      "rules": [
        {
          "type": "permanent",
          "condition": "IptablesProblem",
          "reason": "IptablesCheckFailed",
          "path": "/usr/sbin/iptables-shim",
          "args": ["doctor"]
        }
      ]
    }
