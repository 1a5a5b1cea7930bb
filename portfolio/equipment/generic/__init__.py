"""Any other equipment: its sensors are diagnosed from relations that are learnt."""
