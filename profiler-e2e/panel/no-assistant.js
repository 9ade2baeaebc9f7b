// The panel imports a button of Grafana's assistant, which works only inside Grafana.
exports.OpenAssistantButton = () => null;
